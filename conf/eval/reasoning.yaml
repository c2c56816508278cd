# Generated ordinal recall, state tracking and graph lookup. No download and no judge.
tasks: [synthetic_ordinal, synthetic_state, synthetic_graph]
