"""The API's response models, and the functions that serialize domain values into them."""
