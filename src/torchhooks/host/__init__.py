"""The machine around torchhooks: its files, child processes, Pythons and module tools."""
