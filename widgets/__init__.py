"""Internal: views that show engine values and emit signals. They never touch files."""
