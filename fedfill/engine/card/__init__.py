"""What goes with a model: where it comes from, and a card as on the Hugging Face Hub."""
