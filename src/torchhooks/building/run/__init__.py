"""`torchhooks run`: the cures and the early checks around any build command."""
