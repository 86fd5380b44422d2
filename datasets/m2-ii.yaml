# M2 on 5x5 cells: C where the tiling has more than one zero mode apart from its strips.
name: m2-ii
