"""Side tables: how they are stored, changed and looked up. No PyArrow, so a server can use them."""
