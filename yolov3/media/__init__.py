"""Sources of frames, resizing, drawing, and the writers of annotated media."""
