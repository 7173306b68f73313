"""How work reaches the hardware: convolutions that stay fast on CPU, and tiles spread over cores."""
