"""Learning new rows on top of a version: the one step behind `train --from` and `learn`."""
