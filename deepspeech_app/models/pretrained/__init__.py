"""A published speech encoder under our recurrent layers and a CTC layer."""
