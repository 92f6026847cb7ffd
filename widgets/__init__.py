"""This internal package holds the views. They show engine values, emit signals, and never touch files."""
