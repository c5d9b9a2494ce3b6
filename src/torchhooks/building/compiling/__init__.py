"""What torchhooks does while a project compiles: it sets the order, survives a lack of memory, and tries fixes."""
