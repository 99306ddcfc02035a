"""A smooth field that shifts or scales the data, estimated in turn with the labels.

Given the field, the model is an ordinary one of the corrected data. Given the classes, the field
takes a scoring step, whose slopes come from differences of the emission's own log-likelihood. So
any emission can have one.
"""
