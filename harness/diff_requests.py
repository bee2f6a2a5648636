"""Requests whose args or edits are displayed as diffs."""

SOURCE = "".join(f"    total_{index} = compute(order, {index})\n" for index in range(24))
FILE_EDIT = {"file_path": "pay.py", "old_string": SOURCE, "new_string": SOURCE.replace("order, 20", "invoice, 20")}
EMAIL = "Thank you for your order. " * 60 + "We will refund it. " + "Kind regards from all of us. " * 60
EDITED_EMAIL = EMAIL.replace("will refund", "will not refund")
EMAIL_REQUEST = {
    "action": {"name": "send_email", "args": {"body": EMAIL}},
    "allowedActions": {"edit": True},
    "editableFields": {"body": {"type": "string"}},
}
