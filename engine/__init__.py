"""Internal: everything that reads, judges and writes checkpoints. No Qt.

Each package imports only from those below it; docs/architecture.md gives the order.
"""
