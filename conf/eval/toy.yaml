tasks: [toy_recall]
lengths: [64, 512]
