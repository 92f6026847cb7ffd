"""Pages and panels. They show engine values and emit signals."""
