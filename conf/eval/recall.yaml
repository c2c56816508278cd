# Generated retrieval. No download and no judge.
tasks: [synthetic_json_kv, synthetic_multikey, synthetic_multivalue]
