"""From cells to rows of the embedding table: counting values, fitting the vocabulary, and looking up."""
