# Every bundled task. The fields are those of evals/task.py; `like` starts from another entry.
# Entries without a source are formats: HELMET's data and the generated data go through the same
# ones. All wording is our own; docs/benchmarks.md has the routes to published scores.
# `chance` is the score of a guess. The kind `pick` works it out from each item's candidates.

# Formats

json_kv:
  category: recall
  kind: json_kv
  template: "{context}\n\nLook up each key in the JSON above and copy its value.\n\n{demos}Key: {question}"
  demo: "Key: {question}\nValue: {answer}\n\n"
  cue: "\nValue:"
  shots: 2
  new_tokens: 100
needle:
  category: recall
  kind: ruler
  metrics: [ruler_recall]
  template: "The text below gives a {noun} for some names. Keep them in mind.\n\n{context}\n\nQuestion: Which {noun} does the text give for {question}?"
  separator: "\n"
  cue: "\nAnswer: The {noun} for {question} is"
  new_tokens: 128
  chance: 0
needles:
  like: needle
  template: "The text below gives {noun}s for some names. Keep them in mind.\n\n{context}\n\nQuestion: List every {noun} that the text gives for {question}."
  cue: "\nAnswer: The {noun}s for {question} are"
rag:
  category: rag
  template: "Answer each question in a few words, from the passages before it.\n\n{demos}{context}\n\nQuestion: {question}"
  part: "Passage on {title}: {text}"
  demo: "{context}\n\nQuestion: {question}\nAnswer: {answer}\n\n"
  shots: 2
  stop: ["\n"]
rerank:
  category: rerank
  kind: rerank
  metrics: [NDCG@10]
  template: "Order the passages by how well they fit the query, best first. Write their numbers with > between them.\n\n{demos}{context}\n\nQuery: {question}"
  part: "[{id}] {text}"
  demo: "{context}\n\nQuery: {question}\nOrder: {answer}\n\n"
  cue: "\nOrder:"
  shots: 2
  new_tokens: 200
  stop: ["\n"]
  likelihood: false
icl:
  category: icl
  kind: icl
  metrics: [exact_match]
  template: "Each text below has a number as its label. Give the last text its label.\n\n{context}\n\n{question}"
  part: "{text}\nlabel: {label}"
  cue: "\nlabel:"
  samples: 500
  stop: ["\n"]
long_qa:
  category: long_qa
  metrics: [rougeL_f1]
  template: "Read the story, then answer the question in a few words. Answers about other stories look like this:\n\n{demos}Story:\n{context}\n\nQuestion: {question}"
  separator: " "
  shots: 2
  new_tokens: 10
  chat: true
long_choice:
  like: long_qa
  kind: choice
  metrics: [exact_match]
  template: "Read the story, then pick the right option by its letter. Answers about other stories look like this:\n\n{demos}Story:\n{context}\n\nQuestion: {question}\n{options}"
  demo: "Question: {question}\n{options}\nAnswer: {answer}\n\n"
summary:
  category: summary
  kind: summary
  metrics: [rougeL_f1]
  template: "Summaries of other texts look like this:\n\n{demos}Text:\n{context}\n\nSummarise the text above in the same way."
  separator: " "
  demo: "Summary: {answer}\n\n"
  cue: "\nSummary:"
  shots: 2
  new_tokens: 400
  likelihood: false
  chat: true
  grader: judge_summary
cited_prose:
  category: cite
  kind: asqa
  metrics: [str_em]
  template: "Answer in full sentences from the numbered documents. End each sentence with the one to three documents that support it, as in [2][5].\n\n{demos}Question: {question}\n\n{context}"
  part: "[{number}] {title}: {text}"
  separator: "\n"
  demo: "Question: {question}\n\n{context}\n\nAnswer: {answer}\n\n"
  cue: "\n\nAnswer:"
  shots: 2
  new_tokens: 300
  stop: ["\nQuestion:"]
  likelihood: false
  chat: true
  grader: citations
cited_list:
  like: cited_prose
  kind: qampari
  metrics: [qampari_rec_top5]
  template: "Answer from the numbered documents with a list, separated by commas. Give five items or more if there are that many, each followed by one supporting document, as in [2].\n\n{demos}Question: {question}\n\n{context}"
perplexity:
  category: perplexity
  kind: perplexity
  metrics: []
  samples: 50

# The quickstart's toy language

toy_recall:
  source: toy
  category: recall
  kind: ruler
  metrics: [ruler_recall]
  template: "{context}{question}"
  cue: ""
  answer_prefix: ""
  chance: 6.25
  new_tokens: 1
  samples: 240

# Generated data for each of HELMET's categories

synthetic_json_kv: {like: json_kv, source: synthetic.json_kv, chance: 0}
synthetic_multikey:
  like: needle
  source: ruler.needles
  options: {haystack: needles, key: word, value: number, keys: 1, values: 1, queries: 1}
  new_tokens: 50
synthetic_multivalue:
  like: needles
  source: ruler.needles
  options: {haystack: filler, key: word, value: number, keys: 1, values: 4, queries: 1}
  new_tokens: 50
synthetic_rag: {like: rag, source: synthetic.rag, chance: 0}
synthetic_rerank: {like: rerank, source: synthetic.rerank, likelihood: true, chance: 0}
synthetic_icl: {like: icl, source: synthetic.icl, kind: pick, metrics: [accuracy], samples: 100}
synthetic_long_qa:
  {like: long_qa, source: synthetic.long_qa, kind: pick, metrics: [accuracy], new_tokens: 20, stop: ["\n"]}
synthetic_long_choice:
  like: long_choice
  source: synthetic.long_choice
  kind: pick
  metrics: [accuracy]
  template: "Read the story, then pick the right option. Answers about other stories look like this:\n\n{demos}Story:\n{context}\n\nQuestion: {question}\n{options}"
  new_tokens: 20
  stop: ["\n"]
synthetic_summary:
  like: summary
  source: synthetic.summary
  kind: facts
  metrics: [fact_f1]
  new_tokens: 150
  stop: ["\nSummary:", "\nText:"]
  likelihood: true
  chance: 0.7
synthetic_cited_prose:
  {like: cited_prose, source: synthetic.cited_prose, new_tokens: 150, likelihood: true, chance: 0}
synthetic_cited_list:
  {like: cited_list, source: synthetic.cited_list, new_tokens: 60, likelihood: true, whole_words: true, chance: 0}

# Generated tasks that take more than finding a string

reasoning:
  category: reasoning
  kind: pick
  metrics: [accuracy]
  separator: "\n"
  stop: ["\n"]
synthetic_ordinal:
  like: reasoning
  source: synthetic.ordinal
  template: "The notes below give each name several codes, one after another.\n\n{context}\n\nQuestion: Which is the {ordinal} code noted for {question}?"
  cue: "\nAnswer: The {ordinal} code noted for {question} is"
synthetic_state:
  like: reasoning
  source: synthetic.state
  template: "The people below move from town to town, in this order.\n\n{context}\n\nQuestion: Where is {question} in the end?"
  cue: "\nAnswer: Last of all, {question} moved to"
synthetic_graph:
  like: reasoning
  source: synthetic.graph
  options: {hops: 2}
  template: "Each road below leads from one town to another.\n\n{context}\n\nQuestion: Following the roads from {question} as far as they go, where do you end?"
  cue: "\nAnswer: The way from {question} ends at"

# HELMET. `units` are the pairs, passages or shots at 8K, 16K, 32K, 64K and 128K.

helmet_niah_mk_2: {like: needle, source: helmet.needles, options: {dataset: niah_multikey_2}, new_tokens: 50}
helmet_niah_mk_3: {like: needle, source: helmet.needles, options: {dataset: niah_multikey_3}, new_tokens: 100}
helmet_niah_mv: {like: needles, source: helmet.needles, options: {dataset: niah_multivalue}, new_tokens: 50}
helmet_json_kv: {like: json_kv, source: helmet.json_kv, options: {units: [105, 220, 440, 900, 1800]}}
helmet_nq: {like: rag, source: helmet.rag, options: {dataset: nq, units: [50, 105, 220, 440, 1000]}}
helmet_triviaqa: {like: helmet_nq, options: {dataset: triviaqa}}
helmet_hotpotqa: {like: helmet_nq, options: {dataset: hotpotqa}}
helmet_popqa: {like: helmet_nq, options: {dataset: popqa, popularity_below: 1000}}
helmet_msmarco: {like: rerank, source: helmet.rerank, options: {units: [50, 130, 285, 600, 1000]}}
helmet_trec_coarse: {like: icl, source: helmet.icl, options: {dataset: trec_coarse, units: [400, 800, 1600, 3300, 6600]}}
helmet_trec_fine: {like: icl, source: helmet.icl, options: {dataset: trec_fine, units: [400, 800, 1600, 3200, 6400]}}
helmet_banking77: {like: icl, source: helmet.icl, options: {dataset: banking77, units: [360, 720, 1450, 2900, 5900]}}
helmet_clinc150: {like: icl, source: helmet.icl, options: {dataset: clinc150, units: [440, 880, 1750, 3525, 7050]}}
helmet_nlu: {like: icl, source: helmet.icl, options: {dataset: nlu, units: [510, 1020, 2040, 4080, 8296]}}
helmet_narrativeqa: {like: long_qa, source: helmet.narrativeqa, new_tokens: 100, grader: judge_qa}
helmet_infbench_qa: {like: long_qa, source: helmet.infinitebench, options: {dataset: qa}}
helmet_infbench_choice: {like: long_choice, source: helmet.infinitebench, options: {dataset: choice}}
helmet_infbench_sum:
  like: summary
  source: helmet.infinitebench
  options: {dataset: sum}
  template: "Summaries of other books look like this:\n\n{demos}Book:\n{context}\n\nRetell the plot of the book above in 1,000 to 1,200 words."
  new_tokens: 1200
helmet_multi_lexsum:
  like: summary
  source: helmet.multi_lexsum
  template: "Summaries of other lawsuits look like this:\n\n{demos}Court papers:\n{context}\n\nIn 200 to 250 words, say who sued whom in the papers above, why, and how it ended."
helmet_asqa: {like: cited_prose, source: helmet.cite, options: {dataset: asqa, units: [30, 75, 165, 345, 700]}}
helmet_qampari: {like: cited_list, source: helmet.cite, options: {dataset: qampari, units: [30, 75, 165, 345, 700]}}

# RULER. Its score is the plain mean of its tasks, so they form one category.

ruler_niah_single_1:
  like: needle
  category: ruler
  source: ruler.needles
  options: {haystack: filler, key: word, value: number, keys: 1, values: 1, queries: 1}
  samples: 500
ruler_niah_single_2: {like: ruler_niah_single_1, options: {haystack: essays}, separator: " "}
ruler_niah_single_3: {like: ruler_niah_single_2, options: {value: uuid}}
ruler_niah_multikey_1: {like: ruler_niah_single_2, options: {keys: 4}}
ruler_niah_multikey_2: {like: ruler_niah_single_1, options: {haystack: needles}}
ruler_niah_multikey_3: {like: ruler_niah_multikey_2, options: {key: uuid, value: uuid}}
ruler_niah_multivalue:
  like: needles
  category: ruler
  source: ruler.needles
  options: {haystack: essays, key: word, value: number, keys: 1, values: 4, queries: 1}
  separator: " "
  samples: 500
ruler_niah_multiquery: {like: ruler_niah_multivalue, options: {keys: 4, values: 1, queries: 4}}
ruler:
  category: ruler
  kind: ruler
  metrics: [ruler_recall]
  separator: " "
  samples: 500
  chance: 0
ruler_vt:
  like: ruler
  source: ruler.variable_tracking
  template: "Each text below sets some variables, one from another. Follow the chain.\n\n{demos}{context}\n\nQuestion: Which variables end up holding {question}?"
  separator: "\n"
  demo: "{context}\n\nQuestion: Which variables end up holding {question}?\nAnswer: {answer}\n\n"
  shots: 1
  new_tokens: 60
ruler_cwe:
  like: ruler
  source: ruler.common_words
  template: "In each list below, ten words come up much more than the rest.\n\n{demos}{context}\n\nQuestion: Which ten words come up most in this list?"
  part: "{number}. {text}"
  demo: "{context}\n\nQuestion: Which ten words come up most in this list?\nAnswer: {answer}\n\n"
  shots: 1
  new_tokens: 120
ruler_fwe:
  like: ruler
  source: ruler.frequent_words
  template: "Count how often each made-up word occurs below. Dots are not words.\n\n{context}\n\nQuestion: Which three made-up words occur most?"
  cue: "\nAnswer: The three that occur most are"
  new_tokens: 50
ruler_qa_1:
  like: ruler
  source: ruler.question_answering
  options: {dataset: squad}
  kind: ruler_any
  template: "One or more of these passages hold the answer to the question at the end. Reply in a few words.\n\n{context}\n\nQuestion: {question}"
  part: "Passage {number}:\n{text}"
  separator: "\n\n"
  new_tokens: 32
ruler_qa_2: {like: ruler_qa_1, options: {dataset: hotpotqa}}

# Perplexity

loss_by_position: {like: perplexity, source: govreport}
longppl: {like: perplexity, source: govreport, options: {key_tokens: true}}
