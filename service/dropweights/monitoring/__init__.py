"""What a server records: the audit log, metrics, traces and its own log."""
