"""Python functions as tools: schemas from annotations, and values between JSON and their types."""
