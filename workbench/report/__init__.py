"""Reports: a page is a list of sections made of a few kinds of block, and one template shows them all."""
