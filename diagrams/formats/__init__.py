"""One module for each kind of file that a picture can become."""
