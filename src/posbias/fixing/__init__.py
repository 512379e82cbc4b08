"""The command `fix`: one procedure that tries corrections of the weights and of the prompt."""
