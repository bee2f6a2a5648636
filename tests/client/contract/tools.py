"""The tools of the contract suite. `driver.mjs` defines the same ones with zod."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, SecretStr
from pydantic_core import to_jsonable_python


def refuse_thirteen(amount):
    if amount == 13:
        raise ValueError("13 is not allowed")
    return amount


class OrderItem(BaseModel):
    sku: str
    quantity: int


class Order(BaseModel):
    card_token: str
    items: list[OrderItem]


class Login(BaseModel):
    user: str
    passphrase: SecretStr


def create_tools(executions):
    """Return the tools by name. Each appends the JSON of its arguments to `executions`."""

    def record(**arguments):
        executions.append(to_jsonable_python(arguments))

    async def delete_branch(name: str, force: bool = True) -> str:
        """Delete a branch."""
        record(name=name, force=force)
        return "Deleted"

    async def charge(amount: Annotated[int, AfterValidator(lambda amount: amount * 100)], note: str = "") -> str:
        """Charge a customer."""
        record(amount=amount, note=note)
        return "Charged"

    async def send_refund(amount: Annotated[int, Field(ge=1, le=500), AfterValidator(refuse_thirteen)]) -> str:
        """Refund an order."""
        record(amount=amount)
        return f"Refunded {amount}"

    async def pay_order(order: Order) -> str:
        """Pay an order."""
        record(order=order)
        return "Paid"

    async def migrate(name: str) -> str:
        """Run a migration."""
        record(name=name)
        raise RuntimeError("secret detail")

    async def sign_in(login: Login) -> str:
        """Sign in."""
        record(passphrase=login.passphrase.get_secret_value())
        return "Signed in"

    return {tool.__name__: tool for tool in (delete_branch, charge, send_refund, pay_order, migrate, sign_in)}
