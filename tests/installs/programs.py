"""Python programs that the checks run in an installed environment, and the assertions that both distributions share."""

ADAPTER_MODULES = ("langchain", "openai_agents", "pydantic_ai", "temporal")

GATED_FUNCTION = """
from sayso import Sayso

@Sayso().requires_approval(editable=["amount"])
def refund(amount: int):
    return amount

print(refund(100))
"""

# The parts of the SDK that need no server.
_OFFLINE_PROGRAM = """
import asyncio
import time
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from sayso import AsyncSayso, NotApproved, Sayso
from sayso.protocol.signatures import build_callback_headers, generate_resume_secret, verify_callback
from sayso.testing import Reviewer

class Customer(BaseModel):
    name: str

@Sayso(transport=Reviewer().edit(amount=5, unit="USD").reject()).requires_approval(editable=["amount", "unit"])
def refund(customer: Customer, amount: Annotated[int, Field(le=500)], unit: Literal["EUR", "USD"] = "EUR"):
    return customer.name, amount, unit

@AsyncSayso(transport=Reviewer().accept()).requires_approval()
async def deploy(share: float):
    return share

assert refund(Customer(name="Zoë"), 100) == ("Zoë", 5, "USD")
try:
    refund(Customer(name="Zoë"), 200)
except NotApproved:
    pass
else:
    raise AssertionError("A rejected call ran.")
assert asyncio.run(deploy(0.5)) == 0.5

secret, body = generate_resume_secret(), '{"name": "Zoë"}'.encode()
assert verify_callback(secret, body, build_callback_headers(secret, "1", body, int(time.time()))) == {"name": "Zoë"}
"""


def check_offline_sdk(environment):
    environment.run_python(_OFFLINE_PROGRAM)


def check_adapters_name_their_extras(environment, project_path):
    for module in ADAPTER_MODULES:
        stderr = environment.run_python(f"import sayso.client.{module}", exit_code=1).stderr
        assert f"pip install '{project_path}[{module.replace('_', '-')}]'" in stderr, stderr
