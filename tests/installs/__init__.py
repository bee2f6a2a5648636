"""Installs both distributions into empty environments outside the checkout, and tests them there (`make installs`)."""
