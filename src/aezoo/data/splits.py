from aezoo.splits import stratified_split, stratified_subset

__all__ = ["stratified_split", "stratified_subset"]
