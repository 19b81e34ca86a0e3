gap> START_TEST( "plain.tst" );
gap> ReadPackage( "staticdata", "tst/helpers.g" );;

# Immediate values and singletons on their own
gap> List( [ 7, -2 ^ 60, true, false, fail, 'x', Z( 9 ), 0 * Z( 2 ) ], x -> IsIdenticalObj( RoundTrip( x ), x ) );
[ true, true, true, true, true, true, true, true ]

# Floats keep their bits
gap> RoundTrip( [ 0. / 0., -1. / 0., -0., 4.9e-324 ] ){ [ 1 .. 3 ] };
[ nan, -inf, -0. ]

# Mutability is kept at each level
gap> List( RoundTrip( [ [ 1 ], Immutable( [ 1 ] ), rec(), Immutable( rec() ), "a", Immutable( "a" ) ] ), IsMutable );
[ true, false, true, false, true, false ]

# A list that holds itself
gap> list := [ 1 ];; list[3] := list;; list := RoundTrip( list );
[ 1,, ~ ]
gap> IsIdenticalObj( list, list[3] );
true

# The same data gives the same bytes, in whatever order a record was filled
gap> SaveImage( file, rec( second := 2, first := [ 1 ] ) ); bytes := StringFile( file );;
gap> record := rec( first := [ 1 ] );; record.second := 2;; SaveImage( file, record ); StringFile( file ) = bytes;
true
gap> record := rec();; for i in [ 1 .. 2000 ] do record.( i ) := i; od;
gap> RoundTrip( record ) = record;
true

# A compressed matrix that has lost its last row loads as a plain list
gap> matrix := [ [ Z( 2 ) ] ];; ConvertToMatrixRep( matrix, 2 );; Unbind( matrix[1] ); IsGF2MatrixRep( matrix );
true
gap> RoundTrip( matrix );
[  ]

# Compressed vectors of every length up to a few words
gap> ForAll( [ 2, 3, 4, 7, 16, 243 ], q -> ForAll( [ 1 .. 140 ], function( n )
>      local vector, loaded;
>      vector := CopyToVectorRep( List( [ 1 .. n + 1 ], i -> Z( q ) ^ i ), q );
>      Unbind( vector[ n + 1 ] );
>      loaded := RoundTrip( vector );
>      return loaded = vector and IsDataObjectRep( loaded ) and IsZero( loaded - vector );
>    end ) );
true

# Random graphs, with collections in between
gap> source := RandomSource( IsMersenneTwister, 2027 );;
gap> for round in [ 1 .. 200 ] do
>      graph := RandomGraph( source, Random( source, 1, 60 ) );
>      loaded := RoundTrip( graph );
>      if round mod 20 = 0 then CollectGarbage( round mod 100 = 0 ); fi;
>      if not IsSameGraph( graph, loaded ) then Print( "round ", round, " differs\n" ); fi;
>    od;
gap> shared := [];; IsSameGraph( [ shared, shared ], [ [], [] ] );
false

#
gap> STOP_TEST( "plain.tst" );
