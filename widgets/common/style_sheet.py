"""Holds the style sheet. Each $name is a colour of the theme, and $images is the folder of its pictures."""

from string import Template

STYLE_SHEET = Template("""
QDialog, QScrollArea, QScrollArea > QWidget > QWidget { background: $page }
QDialog, QDialog QScrollArea, QDialog QScrollArea > QWidget > QWidget { background: $surface }
QScrollArea { border: none }
QAbstractScrollArea::corner { background: transparent; border: none }
QToolTip { background: $surface; color: $text; border: 1px solid $outline; padding: 4px }
QLabel[muted="true"] { color: $muted }
QDialogButtonBox { button-layout: 3; dialogbuttonbox-buttons-have-icons: 0 }
QMenu { menu-scrollable: 1 }
QMenuBar, QStatusBar { background: $side }
QMenuBar { border-bottom: 1px solid $line }
QStatusBar { border-top: 1px solid $line }
QStatusBar::item { border: none }
QSplitter::handle { background: transparent }
#sidebar { background: $side; border-right: 1px solid $line }
#header { background: $surface; border-bottom: 1px solid $line }
#card { background: $surface; border: 1px solid $line; border-radius: 9px }
#well { background: $page; border-radius: 7px }
#guess { background: $warning_tint; border-radius: 7px }
#divider { background: $line; border: none }
#card QTreeView, #card QListView, #card QTableView { border-color: transparent; border-radius: 4px; padding: 1px }
#card QTreeView:focus, #card QListView:focus, #card QTableView:focus { border-color: $accent }
#card QScrollArea, #card QScrollArea > QWidget > QWidget { background: $surface }
#choices::tab { margin: 0 0 0 2px; padding: 3px 10px }
#notice { background: $warning_tint; border-bottom: 1px solid $line }
#drop { background: $surface; border: 2px dashed $outline; border-radius: 14px }
#drop[active="true"] { background: $accent_tint; border-color: $accent }

QPushButton {
    background: $surface; color: $text; border: 1px solid $outline; border-radius: 6px; padding: 6px 13px; outline: none
}
QPushButton:hover { background: $hover }
QPushButton:focus { border: 2px solid $accent; padding: 5px 12px }
QPushButton:disabled { color: $faint; border-color: $line }
QPushButton::menu-indicator { image: none; width: 0 }
QPushButton[kind="primary"] { background: $fill; border-color: $fill; color: white; font-weight: bold }
QPushButton[kind="primary"]:hover { background: $fill_hover }
QPushButton[kind="primary"]:focus { border-color: $focus_ring }
QPushButton[kind="primary"]:disabled { background: $line; border-color: $line; color: $faint }
QPushButton[kind="link"], QPushButton[kind="flat"] {
    background: transparent; border: 1px solid transparent; padding: 3px 5px
}
QPushButton[kind="inline"] { background: transparent; border: 1px solid transparent; padding: 0 3px; color: $accent }
QPushButton[kind="inline"]:focus, QPushButton[kind="inline"]:hover { border-color: $accent }
QPushButton[kind="link"] { color: $accent }
QPushButton[kind="link"]:disabled { color: $faint }
QPushButton[kind="link"]:hover, QPushButton[kind="flat"]:hover { background: $hover }
QPushButton[kind="link"]:focus, QPushButton[kind="flat"]:focus { border-color: $accent }
QPushButton[kind="chip"] { padding: 3px 9px }
QPushButton[kind="chip"]:checked { border: 2px solid $warning; padding: 2px 8px; color: $warning; font-weight: bold }
#well QPushButton[kind="chip"]:checked { border-color: $accent; color: $accent }
QPushButton[kind="chip"]:focus { border: 2px solid $accent; padding: 2px 8px }
QPushButton[kind="tile"] { border-color: $line; border-radius: 9px; padding: 0 }
QPushButton[kind="tile"]:checked { background: $accent_tint; border-color: $accent }
QPushButton[kind="tile"]:focus { border-color: $accent }

QLineEdit, QComboBox, QAbstractSpinBox, QPlainTextEdit, QTextBrowser {
    background: $surface; color: $text; border: 1px solid $outline; border-radius: 6px; padding: 5px 7px;
    selection-background-color: $fill; selection-color: white
}
QLineEdit:focus, QComboBox:focus, QAbstractSpinBox:focus, QPlainTextEdit:focus { border-color: $accent }
QLineEdit:disabled, QComboBox:disabled, QAbstractSpinBox:disabled { color: $faint; border-color: $line }
QPlainTextEdit[readOnly="true"] { background: $page; border-color: $line }
QPlainTextEdit[readOnly="true"]:focus { border-color: $accent }
QAbstractItemView QLineEdit { border-radius: 0; padding: 0 2px }
QComboBox { combobox-popup: 0; padding-right: 4px }
QComboBox::drop-down { border: none; width: 22px }
QComboBox::down-arrow, QAbstractSpinBox::down-arrow { image: url("$images/down.svg"); width: 13px; height: 13px }
QAbstractSpinBox::up-arrow { image: url("$images/up.svg"); width: 13px; height: 13px }
QAbstractSpinBox::up-button, QAbstractSpinBox::down-button { border: none; width: 18px }
QComboBox QAbstractItemView { border-radius: 0 }

QCheckBox { spacing: 8px }
QCheckBox:focus { color: $accent }
QCheckBox::indicator, QAbstractItemView::indicator {
    width: 14px; height: 14px; border: 1px solid $muted; border-radius: 3px; background: $surface
}
QCheckBox::indicator:checked, QAbstractItemView::indicator:checked {
    background: $fill; border-color: $fill; image: url("$images/check.svg")
}
QAbstractItemView::indicator:indeterminate { background: $fill; border-color: $fill; image: url("$images/dash.svg") }
QCheckBox::indicator:disabled { background: $line; border-color: $line }

QTreeView, QListView, QTableView {
    background: $surface; alternate-background-color: $surface; border: 1px solid $line; border-radius: 9px;
    padding: 4px; outline: none; gridline-color: $line; selection-background-color: $accent_tint; selection-color: $text
}
QTreeView:focus, QListView:focus, QTableView:focus { border-color: $accent }
QTreeView::item, QListView::item { padding: 4px 2px }
QTreeView::item:selected, QListView::item:selected { background: $accent_tint; color: $text }
QHeaderView { background: $surface; border: none }
QHeaderView::section, QTableCornerButton::section {
    background: $surface; color: $muted; border: none; padding: 5px 6px
}
QHeaderView::section:horizontal { border-bottom: 1px solid $line }
#pages { background: transparent; border: none; padding: 0 }
#pages::item { border: 1px solid transparent; border-radius: 6px; padding: 6px; margin: 1px 0 }
#pages::item:hover:!selected { background: $hover }
#pages::item:focus { border-color: $accent }
#sidebar QScrollArea, #sidebar QScrollArea > QWidget > QWidget { background: $side }

QTabWidget::pane { border: none }
QTabBar { qproperty-drawBase: 0; outline: none }
QTabBar::tab {
    color: $muted; background: transparent; border: 1px solid transparent; border-radius: 6px; padding: 5px 11px;
    margin: 0 2px 6px 0
}
QTabBar::tab:selected { background: $accent_tint; color: $text }
QTabBar::tab:selected:focus { border-color: $accent }

QProgressBar { background: $line; border: none; border-radius: 3px; max-height: 6px }
QProgressBar::chunk { background: $accent; border-radius: 3px }
QProgressBar[quiet="true"]::chunk { background: $neutral }
QScrollBar { background: transparent; border: none }
QScrollBar:vertical { width: 11px }
QScrollBar:horizontal { height: 11px }
QScrollBar::handle { background: $outline; border-radius: 3px; margin: 2px }
QScrollBar::handle:vertical { min-height: 28px }
QScrollBar::handle:horizontal { min-width: 28px }
QScrollBar::handle:hover { background: $muted }
QScrollBar::add-line, QScrollBar::sub-line { width: 0; height: 0 }
QScrollBar::add-page, QScrollBar::sub-page { background: transparent }
""")
