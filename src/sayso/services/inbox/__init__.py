"""Lists of approvals, and the detail of one."""
