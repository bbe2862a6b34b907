"""A 5-fold grid search of the SVM on letter. Usage: with_sklearn.py letter DATA."""

import json
import sys
from pathlib import Path

import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

train, test = (pd.read_csv(Path(sys.argv[2], sys.argv[1], f"{p}.csv")) for p in ("train", "test"))
grid = {"svc__C": [1, 10, 100], "svc__gamma": [0.03, 0.1, 0.3]}
search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=5, n_jobs=-1)
search.fit(train.drop(columns="label"), train["label"])
print(json.dumps({"accuracy": search.score(test.drop(columns="label"), test["label"])}))
