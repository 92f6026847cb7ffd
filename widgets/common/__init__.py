"""What every view and dialog is made of: controls, the theme, the tree model and the plot."""
