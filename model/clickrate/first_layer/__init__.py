"""The fast restatement of the embeddings and pair products, which serving and training share."""
