"""From a source to a token store: parts are tokenised apart, then sampled, split and indexed."""
