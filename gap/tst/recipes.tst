gap> START_TEST( "recipes.tst" );
gap> ReadPackage( "staticdata", "tst/helpers.g" );;

# Fields keep what coefficients depend on
gap> fields := [ GF( 3, [ 1, 0, 1 ] * Z( 3 ) ^ 0 ), GF( GF( 4 ), 2 ), GF( 2, 20 ), GF( 65537 ), AsField( GF( 4 ), GF( 4 ) ),
>                GF( 2, [ Z( 4 ), Z( 4 ) ^ 2 ] ) ];;
gap> loaded := RoundTrip( fields );; List( loaded, F -> [ Size( F ), Dimension( F ) ] );
[ [ 9, 2 ], [ 16, 2 ], [ 1048576, 20 ], [ 65537, 1 ], [ 4, 1 ], [ 4, 2 ] ]
gap> List( loaded, F -> BasisVectors( Basis( F ) ) ) = List( fields, F -> BasisVectors( Basis( F ) ) );
true
gap> DefiningPolynomial( loaded[1] ) = DefiningPolynomial( fields[1] );
true
gap> RoundTrip( ZmodnZ( 12 ) );
(Integers mod 12)

# A group keeps what it knows, and saving computes nothing
gap> G := Group( ( 1, 2, 3, 4, 5 ), ( 1, 2 ) );; H := RoundTrip( G );
Group([ (1,2,3,4,5), (1,2) ])
gap> List( [ G, H ], HasSize ); List( [ G, H ], HasStabChainMutable ); Size( H );
[ false, false ]
[ false, false ]
120
gap> RoundTrip( [ SymmetricGroup( 7 ), AlternatingGroup( 5 ), GL( 2, 4 ), TrivialGroup( IsPermGroup ) ] );
[ Sym( [ 1 .. 7 ] ), Alt( [ 1 .. 5 ] ), GL(2,4), Group(()) ]
gap> loaded := RoundTrip( [ G, rec( again := G ) ] );; IsIdenticalObj( loaded[1], loaded[2].again );
true

# What `last` holds is not a global of the library
gap> G;; SaveImage( file, G ); IsIdenticalObj( LoadImage( file ), G ); STATICDATA.IsFixedGlobal( "last" );
false
false

# Chains that other algorithms made
gap> G := SylowSubgroup( SymmetricGroup( 16 ), 2 );; Pcgs( G );; StabChain( G );; H := RoundTrip( G );;
gap> HasStabChainMutable( H ); List( DerivedSeries( H ), Size ); Length( Pcgs( H ) );
true
[ 32768, 2048, 64, 2, 1 ]
15
gap> G := Group( GeneratorsOfGroup( PGL( 2, 127 ) ) );; StabChain( G, rec( random := 990 ) );; H := RoundTrip( G );;
gap> Size( H ) = Size( G ); Size( ClosureGroup( Stabilizer( H, 1 ), H.1 * H.2 ) ) = Size( ClosureGroup( Stabilizer( G, 1 ), G.1 * G.2 ) );
true
true

# Matrix groups over other rings
gap> Size( RoundTrip( Group( [ [ 0, 1 ], [ -1, 0 ] ], [ [ E( 3 ), 0 ], [ 0, E( 3 ) ^ 2 ] ] ) ) );
12
gap> Size( RoundTrip( SL( 2, ZmodnZ( 4 ) ) ) );
48
gap> Size( RoundTrip( GL( 2, Integers ) ) );
infinity

# A package's own objects, nested in each other and in groups
gap> IsWrapper := NewCategory( "IsWrapper", IsComponentObjectRep );; wrapperType := NewType( NewFamily( "Wrappers" ), IsWrapper );;
gap> Wrapper := content -> Objectify( wrapperType, rec( content := content ) );;
gap> PrintError( SaveImage, file, [ Wrapper( 1 ) ] );
Error, SaveImage: cannot save <obj>[1]: this component object of the family Wrappers has no recipe and is not a global of the library; see InstallImageRecipe
gap> InstallImageRecipe( "wrapper", IsWrapper, wrapper -> rec( content := wrapper!.content ), data -> Wrapper( data.content ) );
gap> loaded := RoundTrip( Wrapper( [ Wrapper( SymmetricGroup( 4 ) ), GF( 8 ) ] ) );;
gap> [ loaded!.content[1]!.content, loaded!.content[2] ];
[ Sym( [ 1 .. 4 ] ), GF(2^3) ]
gap> chain := 0;; for i in [ 1 .. 50000 ] do chain := Wrapper( chain ); od;
gap> chain := RoundTrip( chain );; i := 0;; while chain <> 0 do chain := chain!.content; i := i + 1; od; i;
50000

# A cycle may hold a recipe's object, or lie within its data
gap> cycle := [ Wrapper( 1 ) ];; cycle[2] := cycle;; loaded := RoundTrip( Wrapper( cycle ) )!.content;;
gap> IsIdenticalObj( loaded, loaded[2] ) and IsWrapper( loaded[1] );
true

# But it may not pass through the object
gap> cycle := [ 0 ];; cycle[2] := Wrapper( rec( back := cycle ) );; PrintError( SaveImage, file, cycle );
Error, SaveImage: cannot save <obj>[2]: the data of its recipe leads back to the object itself, so it could not be rebuilt
gap> inner := [];; outer := [ inner, Wrapper( inner ) ];; inner[1] := outer;; PrintError( SaveImage, file, Wrapper( outer ) );
Error, SaveImage: cannot save <obj><wrapper>.content[2]: the data of its recipe leads back to the object itself, so it could not be rebuilt

# Recipes that fail
gap> SaveImage( file, Wrapper( 1 ) );
gap> InstallImageRecipe( "wrapper", IsWrapper, wrapper -> 1 / 0, function( data ) Error( "the load function failed" ); end );
gap> PrintError( SaveImage, file, [ 1, Wrapper( 1 ) ] );
Error, SaveImage: cannot save <obj>[2]: its recipe failed: Rational operations: <divisor> must not be zero
gap> PrintError( LoadImage, file );
Error, LoadImage: cannot load FILE: the recipe 'wrapper' failed: the load function failed
gap> InstallImageRecipe( "wrapper", IsWrapper, function( wrapper ) end, data -> LoadImage( file ) );
gap> PrintError( SaveImage, file, Wrapper( 1 ) );
Error, SaveImage: cannot save <obj>: the recipe 'wrapper' returned no data
gap> PrintError( LoadImage, file );
Error, LoadImage: cannot load FILE: the recipe 'wrapper' failed: LoadImage: it cannot be called from a recipe
gap> PrintError( InstallImageRecipe, "wrapper", IsWrapper, 1, 2 );
Error, InstallImageRecipe: <filter>, <save> and <load> must be functions

# A package's own globals. A variable of the user's is never one.
gap> BindGlobal( "ImageTestMarker", x -> x ); PrintError( SaveImage, file, ImageTestMarker );
Error, SaveImage: cannot save <obj>: this function has no recipe and is not a global of the library; see InstallImageRecipe
gap> InstallImageGlobal( "ImageTestMarker" ); IsIdenticalObj( RoundTrip( ImageTestMarker ), ImageTestMarker );
true
gap> MakeReadWriteGlobal( "ImageTestMarker" ); UnbindGlobal( "ImageTestMarker" ); PrintError( LoadImage, file );
Error, LoadImage: cannot load FILE: 'ImageTestMarker' is not a global object of this GAP: load the package that defines it
gap> PrintError( InstallImageGlobal, "file" );
Error, InstallImageGlobal: <name> must be the name of a read-only global variable, not file

#
gap> STOP_TEST( "recipes.tst" );
