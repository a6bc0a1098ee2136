"""Dead letters, as an operator handles them: by cause, corrected, discarded and redriven."""
