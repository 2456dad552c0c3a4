"""Jobs that keep outputs up to date: what to do, whether it is safe, and receipts."""
