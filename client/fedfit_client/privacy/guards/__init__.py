"""One rule for every sum: beside what has left before, it must not single out a patient.

    patients    sketches a weighting of rows, by patient, and picks the rows that give cover
    window      keeps the sketches of what has left, and finds those nearest to a new one
    residuals   works out what a new sketch tells beyond them
    check       asks whether that is about one patient, here or over all sites

`groups` applies the rule to sets of rows and to columns, for a design's `opening` and for
`tables`. `weights` applies it to the row weights of any statistic. A `review` holds the checks of
one request, and `criteria` limits what an analyst can learn by choosing rows.
"""
