gap> START_TEST( "errors.tst" );
gap> ReadPackage( "staticdata", "tst/helpers.g" );;

# A refusal gives the kind and the path, and the old file is unchanged
gap> SaveImage( file, [ "old" ] );
gap> PrintError( SaveImage, file, [ 1, 2, rec( name := "x", gens := [ x -> x ] ) ] );
Error, SaveImage: cannot save <obj>[3].gens[1]: this function has no recipe and is not a global of the library; see InstallImageRecipe
gap> PrintError( SaveImage, file, rec( ( "odd name" ) := [ , FreeGroup( 2 ) ] ) );
Error, SaveImage: cannot save <obj>.("odd name")[2]: this group has no recipe and is not a global of the library; see InstallImageRecipe
gap> PrintError( SaveImage, file, Group( [ [ X( Rationals ) ] ] ) );
Error, SaveImage: cannot save <obj><matrix group>.identity[1][1]: this polynomial or rational function has no recipe and is not a global of the library; see InstallImageRecipe
gap> PrintError( SaveImage, file, WeakPointerObj( [] ) );
Error, SaveImage: cannot save <obj>: this weak pointer object has no recipe and is not a global of the library; see InstallImageRecipe
gap> LoadImage( file );
[ "old" ]

# Bad paths
gap> PrintError( SaveImage, 5, 1 );
Error, SaveImage: <path> must be a nonempty string without NUL characters, not 5
gap> PrintError( LoadImage, "a\000b" );
Error, LoadImage: <path> must be a nonempty string without NUL characters, not "a\000b"
gap> StartsWith( ErrorText( SaveImage, Concatenation( file, "/below" ), 1 ), "Error, SaveImage: cannot write FILE/below: Not a directory" );
true
gap> PrintError( LoadImage, Concatenation( file, ".missing" ) );
Error, LoadImage: cannot load FILE.missing: No such file or directory (os error 2)

# Files that are of another kind, truncated or corrupt
gap> SaveImage( file, [ ( 1, 2, 3 ), 2 ^ 100, rec( a := "text" ) ] ); bytes := StringFile( file );;
gap> FileString( file, "Print( \"this is GAP code, and no image\" );" );; PrintError( LoadImage, file );
Error, LoadImage: cannot load FILE: it is not an image of staticdata-shim
gap> FileString( file, bytes{ [ 1 .. Length( bytes ) - 1 ] } );;
gap> PrintWithoutFormatting( ReplacedString( ErrorText( LoadImage, file ), String( Length( bytes ) ), "LENGTH" ) );
Error, LoadImage: cannot load FILE: the file is truncated: it needs at least LENGTH bytes
gap> corrupt := ShallowCopy( bytes );; corrupt[ Length( bytes ) - 20 ] := '?';; FileString( file, corrupt );; PrintError( LoadImage, file );
Error, LoadImage: cannot load FILE: the file is corrupt: section 3 fails its checksum

# GAP goes on working
gap> FileString( file, bytes );; CollectGarbage( true ); LoadImage( file );
[ (1,2,3), 1267650600228229401496703205376, rec( a := "text" ) ]

#
gap> STOP_TEST( "errors.tst" );
