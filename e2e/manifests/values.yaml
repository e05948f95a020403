# The chart's values in the scenarios. Node n2 is kept free for those that fill a node.
hostPathNamespaces: [on-node, plans, forbidden-path, guest, host-fairness]
nodeSelector: {kubernetes.io/hostname: n1}
