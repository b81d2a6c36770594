"""Reading labelled images, numbering their classes and dealing them to clients."""
