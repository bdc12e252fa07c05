"""The pictures in the docs, and the program that takes them."""
