"""A picture with scribbles or a box, to the `interactive_segmentation` model and its priors."""
