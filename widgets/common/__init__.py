"""Every view and dialog is made of these: controls, cards, the theme, the tree model and the plots."""
