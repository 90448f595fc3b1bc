"""What a sandbox gets beside its tree: ignored files, installed dependencies, and what `prepare` made."""
