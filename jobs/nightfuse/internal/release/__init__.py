"""A release's life: its identity, its checks, its rollback and its removal."""
