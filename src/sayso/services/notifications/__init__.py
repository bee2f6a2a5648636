"""Sends notifications, and handles actions taken in a channel."""
