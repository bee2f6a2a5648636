"""Realistic requests, for tests and screenshots of the args card. Each value holds the fields of one request."""


def _build_request(name, args, **fields):
    return {"action": {"name": name, "args": args}} | fields


def _build_terraform_plan():
    rule = {"from_port": 5432, "to_port": 5432, "protocol": "tcp", "cidr_blocks": ["10.0.0.0/16"]}
    tags = {"Environment": "production", "Owner": "payments-platform@example.com"}
    return {
        "workspace": "payments-production",
        "plan": {
            "terraform_version": "1.13.2",
            "resource_changes": [
                {
                    "address": "module.database.aws_security_group.postgres",
                    "change": {
                        "actions": ["update"],
                        "before": {"ingress": [rule], "tags": tags},
                        "after": {"ingress": [rule | {"cidr_blocks": ["10.0.0.0/16", "0.0.0.0/0"]}], "tags": tags},
                    },
                },
                {
                    "address": "module.database.aws_db_instance.primary",
                    "change": {
                        "actions": ["delete", "create"],
                        "before": {"instance_class": "db.r6g.large", "deletion_protection": True},
                        "after": {"instance_class": "db.r7g.xlarge", "deletion_protection": False},
                    },
                },
            ],
        },
    }


def _build_deployment():
    container = {
        "name": "api",
        "image": "registry.example.com/payments/api:2.41.0",
        "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "REGION", "value": "eu-west-1"}],
        "resources": {"limits": {"cpu": "500m", "memory": "512Mi"}},
        "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}, "runAsNonRoot": False},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "payments-api", "namespace": "production"},
        "spec": {"replicas": 6, "template": {"spec": {"containers": [container]}}},
    }


def _build_patch():
    lines = ["diff --git a/billing/totals.py b/billing/totals.py", "--- a/billing/totals.py", "+++ b/billing/totals.py"]
    for index in range(33):
        lines += [
            f"@@ -{index * 20 + 1},7 +{index * 20 + 1},7 @@",
            f" def compute_total_{index}(invoice):",
            "     subtotal = sum(line.amount for line in invoice.lines)",
            "     rate = get_tax_rate(invoice.country)",
            "-    total = round(subtotal * (1 + rate), 2)",
            "+    total = round_half_even(subtotal * (1 + rate), invoice.currency)",
            "     record_total(invoice.id, total)",
            "     notify_ledger(invoice.id)",
            "     return total",
        ]
    return "\n".join(lines) + "\n"


_MANIFEST = """\
apiVersion: batch/v1
kind: CronJob
metadata:
  name: purge-sessions  # Runs in the production namespace.
spec:
  schedule: "0 3 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - name: purge
              image: registry.example.com/payments/maintenance:2.41.0
"""
_EMAIL = "Dear Ms Okafor,\n\n" + "".join(
    f"Order OR-{1130 + index} was sent on {index + 2} March and was held at customs for **{index + 3} days**. "
    "We have refunded its shipping fee to your card, which can take five working days to appear on your statement.\n\n"
    for index in range(8)
)
_EMAIL += "You can [track the refunds](https://example.com/refunds/8841) online.\n\nKind regards,\nCustomer Care"
_FUNCTION = "".join(f"    total += compute_fee(order, {index})\n" for index in range(24))
_PRODUCTS = ("Steel bracket, 40 mm", "Hex bolt M8", "Cable tie, black, pack of 500", "Washer")

PAYLOAD_SAMPLES = {
    "terraform": _build_request("terraform_apply", _build_terraform_plan()),
    "kubernetes": _build_request("kubectl_apply", {"manifest": _build_deployment()}),
    "file": _build_request("Write", {"file_path": "deploy/purge.yaml", "content": _MANIFEST}),
    "patch": _build_request("apply_patch", {"patch": _build_patch()}),
    "email": _build_request("send_email", {"to": "n.okafor@example.com", "subject": "Your orders", "body": _EMAIL}),
    "markdown": _build_request("send_email", {"body": _EMAIL}, display={"body": {"type": "markdown"}}),
    "line_items": _build_request(
        "create_purchase_order",
        {
            "supplier": "Nordic Fasteners",
            "lines": [
                {"sku": f"NF-{4100 + index}", "item": _PRODUCTS[index % 4], "quantity": index * 7 + 1, "price": 2.45}
                for index in range(50)
            ],
        },
    ),
    "edits": _build_request(
        "MultiEdit",
        {
            "file_path": "billing/fees.py",
            "edits": [
                {"old_string": _FUNCTION, "new_string": _FUNCTION.replace("order, 17", "refund, 17")},
                {"old_string": "MAX_FEE = 50", "new_string": "MAX_FEE = 5000"},
            ],
        },
    ),
    "shell": _build_request(
        "Bash",
        {
            "command": 'pg_dump "$DATABASE_URL" --table=sessions | gzip > /backups/sessions-$(date +%F).sql.gz'
            " && rm -rf /var/cache/sessions/*  # The cache is rebuilt on start.\nsystemctl restart api",
            "sql": "DELETE FROM sessions -- expired only\nWHERE expires_at < now() - interval '30 days';",
        },
        allowedActions={"edit": True},
        editableFields={"command": {"type": "string", "multiline": True}},
    ),
}
