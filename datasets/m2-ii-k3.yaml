# M2 on 3x3 cells: C where the tiling has more than one zero mode apart from its strips.
name: m2-ii
k: 3
