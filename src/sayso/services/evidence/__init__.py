"""The signed log and exports."""
