"""The registry of random streams: the first key passed to `Run.make_rng` or `Run.spawn_child`.

Two uses in one run must have different keys, or they would draw the same numbers. A run fits one
model, so keys of different models may be equal. Changing a key changes seeded results.
"""

# Each of these is used by a separate run, which draws from it and then spawns child runs.
PRIOR = RESAMPLING = FOLDS = 0
REFITS = 1

# In a fit of any model.
PREDICTIVE = 50
NUTS = 100

NRSS_NULL_SOURCES = 0
NRSS_PERMUTATIONS = 1
NRSS_MULTILEVEL_SPLITTING = 2
NRSS_NORMAL_DRAWS = 101
NRSS_TUNING_SPLIT = 200
NRSS_STABILITY_SPLITS = 300
NRSS_STABILITY_FITS = 301

BLNR_SKETCH = 10
BLNR_PARTITION_STARTS = 11
BLNR_STABILITY_SPLITS = 12
BLNR_STABILITY_HALVES = 13
BLNR_DIC = 14
BLNR_CHAIN_STARTS = 20
BLNR_CHAINS = 21
BLNR_NULL_SOURCES = 30
BLNR_PERMUTATIONS = 31
BLNR_NULL_SHUFFLE = 32
BLNR_MAP_DRAWS = 40
BLNR_SAMPLING_ROUNDS = 41

RIPEER_MAP_DRAWS = RIPEER_PENALTY_DRAWS = 0  # a fit uses only one of the two
RIPEER_COEFFICIENT_DRAWS = 1
RIPEER_REWIRING = 2

COX_BOOTSTRAP = 1  # PenalizedCox also uses FOLDS
