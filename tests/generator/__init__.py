"""Small random StableHLO programs, with the results that StableHLO's reference interpreter gives.

Every value is an integer that its type holds exactly, so no result depends on the order of a sum. The sign of a
zero does depend on it: compare floats as numbers, not as bytes.
"""
