"""The checks of link lines before compiling, and of each library after it is linked."""
